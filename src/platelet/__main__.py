"""`python -m platelet` is the `platelet` command."""

from platelet.cli import main

raise SystemExit(main())
