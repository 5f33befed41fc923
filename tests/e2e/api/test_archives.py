"""Archives, over plain HTTP and by `git archive --remote`, compared with those of stock git."""

import gzip
import io
import os
import random
import tarfile
import zipfile

import pytest

from ravenna.git import pktline
from ravenna.git.pktline import Band, Marker
from tests.support.random_attributes import random_attribute_files, random_paths
from tests.support.server import ENV, Work, bearer, new_name, run

STATES = [
    *["export-ignore", "-export-ignore", "export-subst", "export-subst", "ident", "binary", "crlf"],
    *["text", "-text", "text=auto", "eol=crlf", "text=auto eol=crlf", "eol=lf", "!eol"],
    # Plain UTF-16 is left out, since git's iconv picks its byte order.
    *[f"working-tree-encoding={name}" for name in ("UTF-16LE", "UTF-16LE-BOM", "UTF-32BE", "ISO-8859-1")],
]
PIECES = [
    *[b"line\n", b"line\n", b"\n", b"dos\r\n", b"\r", b"\0", "é\n".encode(), "ż".encode(), b"\xe9"],
    *[b"$Id$", b"$Id: old $", b"$Format:%H$", b"$Format:%an %s$", b"$Format:%(describe:tags)$", b"$Format:"],
]
PATHSPECS = [
    *["a", "a/", "a/b", "a/b/a/", "f.txt", "f.txt/", "*.txt", "a/*.bin", "?b", "[e]", "c d", ".", "h\\*"],
    *[":(glob)*.txt", ":(glob)**/f.*", ":(glob)a/**", ":(icase)A/B", ":(literal)h*", ":!*.bin", ":!a/b"],
]
SETUPTOOLS_SCM = b"""\
node: $Format:%H$
node-date: $Format:%cI$
describe-name: $Format:%(describe:tags=true,match=*[0-9]*)$
ref-names: $Format:%D$
"""
REFUSED = b"NACK "


def members(data):
    """Return an archive's commit, and all that matters of each member, in order."""
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # Git gives a mode only to symlinks and executables.
            special_modes = (0o120777, 0o100755)
            return archive.comment.decode(), [
                (
                    info.filename,
                    archive.read(info),
                    [mode for mode in special_modes if mode == info.external_attr >> 16],
                    info.extra,
                )
                for info in archive.infolist()
            ]
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return archive.pax_headers.get("comment", ""), [
            (
                info.name,
                archive.extractfile(info).read() if info.isfile() else info.linkname,
                (info.type, info.mode, info.uname, info.gname),
                info.mtime,
            )
            for info in archive
        ]


def contents(data):
    """Return the content of each member of an archive, by its path."""
    return {path: content for path, content, _, _ in members(data)[1]}


def by_git(work, *arguments):
    return run("git", "archive", *arguments, cwd=work.path).stdout


def download(server, name, file_name, **headers):
    return server.request("GET", f"/{name}/archive/{file_name}", None, headers)


def assert_like_git(server, name, work, revision, formats=("tar.gz", "zip")):
    prefix = f"{name.partition('/')[2]}-{revision}/"
    for format in formats:
        response = download(server, name, f"{revision}.{format}")
        assert response.status == 200, response.body
        expected = by_git(work, f"--format={format}", f"--prefix={prefix}", revision)
        assert members(response.body) == members(expected), revision


def post(server, name, *arguments, headers=None):
    """Send what `git archive --remote` sends, which git does over HTTP only from version 2.44."""
    lines = [pktline.encode(b"argument %s\n" % os.fsencode(argument)) for argument in arguments]
    return server.post(name, b"".join(lines) + pktline.FLUSH, headers, "git-upload-archive")


def remote(server, name, *arguments, band=Band.DATA):
    """Return what a remote archive has on one band."""
    status, first_flush, *lines, last_flush = pktline.split(post(server, name, *arguments).body)
    assert (status, first_flush, last_flush) == (b"ACK\n", Marker.FLUSH, Marker.FLUSH)
    return b"".join(line[1:] for line in lines if line[0] == band)


def commit_files(work, files, links=(), submodules=(), branch="main"):
    """Commit exactly these contents, with no conversion. Paths that end in `ab` are executable."""
    script = b"commit refs/heads/%s\ncommitter A <a@b> 1700000001 +0200\ndata 7\nsubject\n" % branch.encode()
    for path, content in files.items():
        mode = b"120000" if path in links else b"100755" if path.endswith("ab") else b"100644"
        script += b"M %s inline %s\ndata %d\n%s\n" % (mode, path.encode(), len(content), content)
    for path in submodules:
        script += b"M 160000 %s %s\n" % (b"1" * 40, path.encode())
    work.git("fast-import", "--quiet", stdin=script)


def nested_trees(work, rules, depth):
    """Return a tree with a `.gitattributes`, in which each directory holds the same tree twice."""
    blob = work.git("hash-object", "-w", "--stdin", stdin=rules)
    tree = work.git("mktree", stdin=f"100644 blob {blob}\tfile\n".encode())
    for _ in range(depth):
        tree = work.git("mktree", stdin="".join(f"040000 tree {tree}\t{n}\n" for n in "ab").encode())
    return work.git("mktree", stdin=f"040000 tree {tree}\ta\n100644 blob {blob}\t.gitattributes\n".encode())


def commit_random_tree(work, seed):
    randomness = random.Random(seed)
    paths = random_paths(randomness, 16)
    link, submodule = randomness.sample(paths, 2)
    files = {path: b"".join(randomness.choices(PIECES, k=randomness.randint(0, 6))) for path in paths}
    files |= random_attribute_files(randomness, STATES) | {link: b"$Id$\n"}
    del files[submodule]
    commit_files(work, files, [link], [submodule], branch=f"seed{seed}")


SEEDS = range(400 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 30)


@pytest.fixture(scope="module")
def random_trees(server, tmp_path_factory):
    """A repository with a branch for each seed, and its clone."""
    name = new_name()
    work = Work(tmp_path_factory.mktemp("archives") / "work")
    for seed in SEEDS:
        commit_random_tree(work, seed)
    for seed in SEEDS[::2]:
        work.git("tag", f"v{seed}", f"seed{seed}")
    work.git("push", "-q", "--mirror", server.url(name))
    return name, work


def test_random_trees_and_attributes_give_what_git_gives(server, random_trees):
    name, work = random_trees
    for seed in SEEDS:
        assert_like_git(server, name, work, f"seed{seed}")


def test_random_pathspecs_select_what_git_selects(server, random_trees):
    name, work = random_trees
    compared = 0
    for seed in SEEDS:
        randomness = random.Random(seed)
        arguments = ["--prefix=p/", f"seed{seed}", *randomness.sample(PATHSPECS, randomness.randint(1, 2))]
        expected = run("git", "archive", *arguments, cwd=work.path, check=False)
        if expected.returncode:
            assert b"matches no file" in post(server, name, *arguments).body, arguments
        else:
            assert members(remote(server, name, *arguments)) == members(expected.stdout), arguments
            compared += 1
    assert compared > len(SEEDS) // 2


def test_a_directory_is_written_once_a_file_is_met_below_it(server, name, work):
    rules = b"*.log export-ignore\ngone/ export-ignore\n"
    files = {".gitattributes": rules, "logs/a.log": b"", "only/gone/file": b"", "kept/gone": b"a file"}
    commit_files(work, files, submodules=["modules/gone", "modules/kept"])
    empty = work.git("mktree")
    listed = f"{work.git('ls-tree', 'main')}\n040000 tree {empty}\tempty\n"
    commit = work.git("commit-tree", "-m", "with an empty tree", work.git("mktree", stdin=listed.encode()))
    work.git("push", "-q", server.url(name), f"{commit}:refs/heads/main")
    assert_like_git(server, name, work, commit)
    assert [*contents(remote(server, name, "main"))] == [
        *[".gitattributes", "kept", "kept/gone", "logs", "modules", "modules/kept"]
    ]


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_a_tar_names_its_commit(server, name, tmp_path, object_format):
    work = Work(tmp_path / "work", f"--object-format={object_format}")
    commit = work.commit()
    server.cli("repo", "create", name, "--object-format", object_format)
    work.git("push", "-q", server.url(name), "main")
    tar = gzip.decompress(download(server, name, "main.tar.gz").body)
    assert work.git("get-tar-commit-id", stdin=tar[:1024]) == commit
    # An earlier release gave this ETag to other files.
    assert download(server, name, "main.zip", **{"If-None-Match": f'W/"{commit}"'}).status == 200


def test_placeholders_are_those_of_git_log(server, name, work):
    formats = [
        "%h %t %p",
        "%aN <%aE>",
        "%ad|%ct",
        "%B",
        "",
        "%b",
        "100%",
        "%%H",
        "%<(12)%s|",
        "a\nb%n",
        "%G?",
    ]
    formats += ["%(trailers:key=Fixes)", "%%(describe)", "%(describe:tags) %(describe:tags)", "%+(describe)"]
    work.commit(b"Mapped <mapped@example.invalid> <a@example.invalid>\n", ".mailmap")
    work.commit("".join(f"[$Format:{format}$]\n" for format in formats).encode(), "version")
    work.commit(b"version export-subst\n", ".gitattributes")
    work.git("commit", "-q", "--amend", "-m", "Subject é\n\nFixes: this")
    work.git("tag", "v1")
    work.git("checkout", "-qb", "latin")
    (work.path / "version").write_bytes(b"$Format:%s$")
    work.git("-c", "i18n.commitEncoding=ISO-8859-1", "commit", "-qaF", "-", stdin=b"caf\xe9")
    work.git("push", "-q", "--mirror", server.url(name))
    for revision in "v1", "latin":
        assert_like_git(server, name, work, revision, ["tar.gz"])


def test_an_archive_that_tells_of_refs_is_never_stale(anywhere, name, work):
    work.commit(SETUPTOOLS_SCM, ".git_archival.txt")
    work.git("tag", "-am", "first", "v1.0")
    work.commit(b".git_archival.txt export-subst\n", ".gitattributes")
    work.git("push", "-q", "--mirror", anywhere.url(name))
    assert_like_git(anywhere, name, work, "main", ["zip"])
    work.git("tag", "v1.1")
    work.git("push", "-q", anywhere.url(name), "v1.1")
    assert_like_git(anywhere, name, work, "main", ["zip"])
    assert b"describe-name: v1.1\n" in contents(remote(anywhere, name, "main"))[".git_archival.txt"]
    for method in "GET", "HEAD":
        assert "ETag" not in anywhere.request(method, f"/{name}/archive/main.zip").headers

    work.commit(b"$Format:%H$", ".git_archival.txt")
    work.git("push", "-q", anywhere.url(name), "main")
    etag = download(anywhere, name, "main.zip").headers["ETag"]
    assert download(anywhere, name, "main.zip", **{"If-None-Match": etag}).status == 304


def test_conversions_and_walks_are_bounded(start_server, name, work):
    limits = {"converted_file_bytes_max": 1000, "placeholders_max": 2, "expansions_bytes_max": 500}
    server = start_server(limits={**limits, "archive_entries_max": 200})
    rules = {".gitattributes": b"* text=auto eol=crlf export-subst\n*.id ident\n"}
    refused = {
        "text": ({"file": b"line\n" * 300}, b"'file' must be converted"),
        "marked": ({"file": bytes(2000) + b"$Format:%H$"}, b"'file' must be converted"),
        "many": ({"file": b"$Format:%H$ $Format:%h$ $Format:%T$"}, b"2 different placeholders"),
        "wide": ({"file": b"$Format:%<(600)%H$"}, b"expand to over the limit"),
        "repeated": ({"file": b"$Format:%H$" * 80}, b"of a file expand to over the limit"),
        "indented": ({"file": b"$Format:%w(1,9999999)%B$"}, b"too large to expand"),
    }
    for branch, (files, _) in refused.items():
        commit_files(work, rules | files, branch=branch)
    commit_files(work, rules | {"large": b"line\n" * 300 + b"\0", "small": b"line\n"})

    work.git("tag", "ignored", nested_trees(work, b"* export-ignore\n[ab] -export-ignore\n", depth=7))
    work.git("push", "-q", "--mirror", server.url(name))

    assert_like_git(server, name, work, "main")
    for branch, (_, message) in refused.items():
        response = download(server, name, f"{branch}.zip")
        assert response.status == 429 and message in response.body, branch
    # Its files are all ignored, so only the work of finding them can be over the limit.
    assert b"limited to 200 entries" in download(server, name, "ignored.zip").body
    assert b"over the limit of 200 entries" in post(server, name, "ignored", "*.none").body
    assert [*contents(remote(server, name, "ignored", ".gitattributes", "--prefix=p/"))] == ["p"]


def test_a_bomb_under_attributes_is_refused_with_no_walk_through_it(server, name, work):
    work.git(
        "push", "-q", server.url(name), nested_trees(work, b"* text=auto\n", depth=40) + ":refs/tags/bomb"
    )
    assert b"limited to 500000 entries" in download(server, name, "bomb.zip").body


def test_no_placeholder_names_the_servers_own_refs(server, name, work, tmp_path):
    commit_files(work, {".gitattributes": b"* export-subst\n", "file": b"$Format:%D$"})
    work.git("tag", "v1")
    work.git("update-ref", "refs/pull/1/head", "main")
    server.cli("mirror", "sync", name, work.path, "--ref", "refs/*", "--cache", tmp_path / "cache")
    assert contents(remote(server, name, "main"))["file"] == b"HEAD -> main, tag: v1, refs/pull/1/head"


def test_no_placeholder_runs_gpg(start_server, name, work, tmp_path):
    gpg = tmp_path / "gpg"
    gpg.write_text('#!/bin/sh\n: >"$0.ran"\n')
    gpg.chmod(0o755)
    server = start_server(env={"PATH": f"{tmp_path}{os.pathsep}{ENV['PATH']}"})
    commit_files(work, {".gitattributes": b"* export-subst\n", "file": b"$Format:%G?%GS$"})
    signature = "\ngpgsig -----BEGIN PGP SIGNATURE-----\n -----END PGP SIGNATURE-----\n\n"
    text = work.git("cat-file", "commit", "main").replace("\n\n", signature)
    signed = work.git("hash-object", "-wt", "commit", "--stdin", stdin=text.encode())
    work.git("push", "-q", server.url(name), f"{signed}:refs/heads/main")
    assert contents(remote(server, name, "main"))["file"] == b"N"
    assert not (tmp_path / "gpg.ran").exists()


def test_remote_archives_take_gits_options(anywhere, name, work):
    files = {"README": b"read me\n" * 100, "src/a.c": b"a", "src/b/é.c": b"$Format:%H$\n", "src/c.log": b""}
    rules = {".gitattributes": b"*.log export-ignore\n", "src/.gitattributes": b"*.c export-subst eol=crlf\n"}
    commit_files(work, files | rules)
    work.git("push", "-q", anywhere.url(name), "main")
    for arguments in [
        ["main"],
        ["--format=zip", "--format", "tgz", "-9", "HEAD"],
        ["main", "--format=tar.gz", "--prefix", "x-"],
        ["--format=zip", "-0", "--prefix=a/b/", "--", "main", "src/b", "README"],
    ]:
        assert members(remote(anywhere, name, *arguments)) == members(by_git(work, *arguments)), arguments
    assert files["README"] in remote(anywhere, name, "--format=zip", "-0", "main")
    assert files["README"] not in remote(anywhere, name, "--format=zip", "main")

    subtree = remote(anywhere, name, "main:src")
    assert contents(subtree) == contents(by_git(work, "main:src")) and members(subtree)[0] == ""
    assert remote(anywhere, name, "--list") == by_git(work, "--list")
    listed = run("git", "archive", "-v", "--prefix=p/", "main", cwd=work.path).stderr
    assert remote(anywhere, name, "-v", "--prefix=p/", "main", band=Band.PROGRESS) == listed

    for arguments, reason in [
        ([], b"name a branch"),
        (["nothing"], b"no revision 'nothing'"),
        (["main:README"], b"no directory 'README'"),
        (["main", "none"], b"pathspec 'none' matches no file"),
        (["main", "../up"], b"outside the repository"),
        (["--format=rar", "main"], b"unknown archive format 'rar'"),
        (["-9", "main"], b"takes no level"),
        (["--format=zip", "-12", "main"], b"from -0 to -9"),
        (["--add-file=x", "main"], b"--add-file"),
        (["main", *["src"] * 64], b"limit of 64"),
    ]:
        status, _ = pktline.split(post(anywhere, name, *arguments).body)
        assert status.startswith(REFUSED) and reason in status, status


def test_remote_archives_show_only_what_raw_files_show(server, name, work):
    work.commit()
    deleted = work.commit()
    work.git("push", "-q", server.url(name), "main")
    work.git("push", "-qf", server.url(name), "main~1:main")
    outsiders = [bearer(""), bearer(server.new_token(new_name()))]
    for arguments in ["main"], ["--list"]:
        assert [post(server, name, *arguments, headers=who).status for who in outsiders] == [401, 404]

    server.client.set_visibility(name, public=True)
    for who in outsiders:
        assert post(server, name, "main", headers=who).body.startswith(b"0008ACK")
        assert REFUSED + b"there is no revision" in post(server, name, deleted, headers=who).body
    assert members(remote(server, name, deleted))[0] == deleted
