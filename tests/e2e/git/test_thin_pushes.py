"""Small changes to a large file, pushed by stock git, store little."""

import random


def test_one_line_changes_to_a_large_file_upload_little(start_server, name, work, tmp_path):
    server, rng = start_server(), random.Random(1)
    lines = [rng.randbytes(32).hex().encode() + b"\n" for _ in range(160_000)]
    work.commit(b"".join(lines))
    work.git("push", server.url(name), "main")
    for _ in range(3):
        lines[rng.randrange(len(lines))] = b"a changed line\n"
        work.commit(b"".join(lines))
        before = server.metric("ravenna_uploaded_bytes_total")
        work.git("push", server.url(name), "main")
        assert 0 < server.metric("ravenna_uploaded_bytes_total") - before < 20_000
    assert (type(work).clone(server.url(name), tmp_path / "clone").path / "file").read_bytes() == b"".join(
        lines
    )
