"""Plain columns, which no terminal's width cuts short and which `grep` can read."""

from collections.abc import Container, Sequence


def aligned(rows: Sequence[Sequence[str]], to_the_right: Container[int] = ()) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(widths[index]) if index in to_the_right else cell.ljust(widths[index])
            for index, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]
