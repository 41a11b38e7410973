"""An import-linter contract that forbids import cycles between modules."""

from graphlib import CycleError, TopologicalSorter

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output


class AcyclicModulesContract(Contract):
    """Holds if the modules have a topological order, counting lazy and type-only imports too."""

    def check(self, graph: ImportGraph, verbose: bool, **options: object) -> ContractCheck:
        """Return whether `graph` is acyclic, with one cycle in the metadata if it is not."""
        imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1][::-1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check: ContractCheck) -> None:
        """Print the cycle that `check` found."""
        output.print_error(" -> ".join(check.metadata["cycle"]))
