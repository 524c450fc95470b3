import graphlib

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and those for type checking count too."""
    graph = grimp.build_graph("orchestrator", "planner", "workers", "budgets", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    in_order = list(graphlib.TopologicalSorter(imports).static_order())  # a CycleError names the circle
    assert in_order.index("budgets.amounts") < in_order.index("orchestrator.api")
