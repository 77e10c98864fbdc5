"""From a resolved call on arrays in memory to a launch.

classify (values) -> lower (structure) -> planner -> bind (values) -> launch
"""
