"""Random paths and `.gitattributes` files, for tests that compare the server with git."""

DIRECTORIES = ["", "a/", "a/b/", "a/b/a/", "c d/", "[e]/"]
NAMES = ["f.txt", "g.txt", "f.bin", "ab", "é x.md", "h*"]
PATTERNS = [
    *["*", "*.txt", "*.bin", "f.*", "?b", "[fg].txt", "[!f]*", "[a-f]*.[[:alpha:]]xt", "h\\*", "*b*"],
    *["/f.txt", "/*", "a", "a/", "b/", "a/*", "a/**", "**/a/*.txt", "a/**/f.*", "*/*.txt", "**/ab", "**"],
    *['"\\303\\251 x.md"', '"c d/*"', "\\[e]/*", "!*.txt", "[", "#*"],
]


def random_paths(randomness, count):
    """Return up to `count` paths, of which none is a directory of another."""
    return sorted({randomness.choice(DIRECTORIES) + randomness.choice(NAMES) for _ in range(count)})


def random_attribute_files(randomness, states):
    """Return some `.gitattributes` files by their paths, whose lines and macros give these states."""
    words = [*states, *states, "one", "two", "-one", "!two", "other=1"]

    def some_states():
        return " ".join(randomness.choices(words, k=randomness.randint(1, 2)))

    files = {}
    for directory in ["", *randomness.sample(DIRECTORIES[1:], 2)]:
        lines = [f"{randomness.choice(PATTERNS)} {some_states()}" for _ in range(randomness.randint(2, 6))]
        if not directory:
            lines += [
                f"* {randomness.choice(states)}",
                *(f"[attr]{m} {some_states()}" for m in ("one", "two")),
            ]
        randomness.shuffle(lines)
        files[f"{directory}.gitattributes"] = randomness.choice(["\n", "\r\n"]).join(lines).encode()
    return files


def write_files(folder, files):
    """Write contents, given by their paths, into a work tree."""
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
