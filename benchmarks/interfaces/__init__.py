"""Every feature through every interface, on tiny and on large inputs, and the first run after installing."""
