"""How an importer refuses."""

from collections.abc import Iterable


class UnsupportedError(NotImplementedError):
    """A valid model that uses operators, attributes or dtypes that cannot be imported. `problems` lists them all."""

    def __init__(self, problems: str | Iterable[str]) -> None:
        self.problems = list(dict.fromkeys([problems] if isinstance(problems, str) else problems))
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "the model uses what tilewright does not support:" + "".join(f"\n  {each}" for each in self.problems)
