"""The order of outputs: fields, then series, then numbers."""


class OutputNames:
    fields: tuple[str, ...]
    series: tuple[str, ...]
    numbers: tuple[str, ...]

    @property
    def named(self) -> tuple[str, ...]:
        return self.series + self.numbers

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.fields + self.named
