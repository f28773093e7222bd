"""The planner, and one file or one folder for each engine. `registry` lists them.

An engine is a module with `prepare(problem) -> Plan`, which raises NotApplicableError with the reason if it
cannot solve the problem. `Plan.run()` returns a plain `Result`. Only the planner goes from one engine to another.
"""
