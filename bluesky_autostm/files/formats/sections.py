"""Headers of `[section]` titles and `key = value` lines."""


def read_sections(text: str, separator: str) -> dict[str, dict[str, str]]:
    """Values by section and key; "" is the section before the first title.

    configparser refuses or misreads these headers: they indent keys, and hold free text.
    """
    sections: dict[str, dict[str, str]] = {"": {}}
    section = sections[""]
    for line in map(str.strip, text.split("\n")):
        if line.startswith("[") and line.endswith("]"):
            section = sections.setdefault(line[1:-1], {})
        else:
            key, _, value = line.partition(separator)
            section[key.strip()] = value.strip()
    return sections
