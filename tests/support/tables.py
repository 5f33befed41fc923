"""Print the results of the long fault tests as docs/benchmarks.md has them."""


def print_table(heads, rows):
    """Print a Markdown table, and an empty line."""
    print("|", " | ".join(heads), "|")
    print("|---" * len(heads) + "|")
    for row in rows:
        print("|", " | ".join(f"{cell:,}" if isinstance(cell, int) else cell for cell in row), "|")
    print()


def print_calls(successes, errors):
    """Print how calls ended, given counts of successes by operation, and of errors by operation and code."""
    rows = []
    for operation in sorted({*successes, *(operation for operation, _ in errors)}):
        counts = {code: count for (failed, code), count in sorted(errors.items()) if failed == operation}
        causes = ", ".join(f"{count:,} {code}" for code, count in counts.items())
        rows.append((operation, successes[operation], sum(counts.values()), causes))
    print_table(["Operation", "Succeeded", "Errors", "Of which"], rows)
