"""The planner, and one engine a file.

An engine is a module with `prepare(problem) -> Plan`, which raises NotApplicableError with the reason if it
cannot solve the problem. `Plan.run()` returns a plain `Result`.
"""
