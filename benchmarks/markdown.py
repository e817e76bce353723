"""Numbers, tables and marked sections, as the terminal and the page show them."""


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def table(rows):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in rows)


def with_section(page, name, text):
    """The page with the text between the section's marks, which go at the end if it has none."""
    begin, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, marked, rest = page.partition(begin)
    if marked and end not in rest:
        raise SystemExit(f"The page has {begin} but no {end}. Add it where the tables end.")
    if not marked:
        before += "\n"
    after = rest.partition(end)[2] or "\n"
    return f"{before}{begin}\n\n{text}\n\n{end}{after}"
