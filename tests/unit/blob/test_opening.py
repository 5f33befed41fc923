"""How a blob store is chosen and opened from its URL and the environment."""

import sys
import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from ravenna.blob import azure
from ravenna.blob.cloud import PIECE_BYTES, part_bytes_for
from ravenna.errors import InvalidArgument
from ravenna.units import GIB, MIB
from tests.support.clouds import BUCKET
from tests.support.server import ROOT, run


@pytest.mark.parametrize(
    "url",
    ["", "/a", "file://host/a", "file:a", "file://[", "gs://a/b", "s3://", "s3:///a", "s3://a/../b",
     "s3://a//b", "s3://id:hush@a/b", "az://a/b?sig=hush"],
)  # fmt: skip
async def test_a_bad_url_is_told_the_three_forms(connect, url):
    with pytest.raises(
        InvalidArgument, match=r"--blob .*file:///PATH.*az://CONTAINER.*s3://BUCKET"
    ) as caught:
        await connect(url, {})
    assert "hush" not in str(caught.value)


def test_no_sdk_is_imported_until_it_is_needed():
    script = "import sys, ravenna.blob; print({'azure', 'aiohttp', 'obstore'} & set(sys.modules))"
    assert run(sys.executable, "-c", script, cwd=ROOT).stdout == b"set()\n"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"CONNECTION_STRING": "A=b\n", "ACCOUNT": "acme", "KEY": "k"}, ("A=b", False)),
        ({"ACCOUNT": "acme", "KEY": "k", "SAS_TOKEN": "sig=s"}, ("AccountName=acme;AccountKey=k", False)),
        ({"ACCOUNT": "acme", "SAS_TOKEN": "sig=s"}, ("AccountName=acme;SharedAccessSignature=sig=s", False)),
        ({"CONNECTION_STRING": "", "ACCOUNT": "acme", "KEY": ""}, ("AccountName=acme", True)),
    ],
)
def test_azure_takes_the_most_explicit_credentials(variables, expected):
    assert azure.connection_string({f"AZURE_STORAGE_{k}": v for k, v in variables.items()}) == expected


S3_ENV = {"AWS_ENDPOINT_URL": "http://127.0.0.1", "AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "hush"}


@pytest.mark.parametrize(
    ("scheme", "env", "named"),
    [
        ("az", {}, "AZURE_STORAGE_CONNECTION_STRING"),
        ("az", {"AZURE_STORAGE_KEY": "hush"}, "AZURE_STORAGE_ACCOUNT"),
        ("az", {"AZURE_STORAGE_ACCOUNT": "hush/", "AZURE_STORAGE_KEY": "hush"}, "AZURE_STORAGE_ACCOUNT"),
        ("az", {"AZURE_STORAGE_CONNECTION_STRING": "hush"}, "connection string"),
        ("s3", {"AWS_SECRET_ACCESS_KEY": "hush"}, "AWS_ACCESS_KEY_ID"),
        ("s3", {**S3_ENV, "AWS_ENDPOINT_URL": "127.0.0.1:9000"}, "AWS_ENDPOINT_URL"),
        ("s3", {**S3_ENV, "AWS_CA_BUNDLE": "no-such-file"}, "AWS_CA_BUNDLE"),
    ],
)
async def test_bad_variables_are_named_before_any_request(connect, scheme, env, named):
    with pytest.raises(InvalidArgument, match=named) as caught:
        await connect(f"{scheme}://{BUCKET}", env)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("bucket", ["code--usw2-az1--x-s3", "code--usw2-az1--xa-s3"])
async def test_a_directory_bucket_is_refused_before_any_request(connect, bucket):
    with pytest.raises(InvalidArgument, match=r"S3 Express.*general purpose"):
        await connect(f"s3://{bucket}/prefix", S3_ENV)


@pytest.mark.parametrize("size_bytes", [50_000 * MIB + 1, 300 * GIB, 5 * 1024 * GIB])
def test_the_parts_of_a_huge_blob_are_within_the_limits_of_s3(size_bytes):
    assert PIECE_BYTES < part_bytes_for(size_bytes) <= 5 * GIB
    assert len(range(0, size_bytes, part_bytes_for(size_bytes))) <= 10_000


def test_no_obstore_is_allowed_beyond_the_line_whose_error_texts_are_tested():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [allowed] = [each.specifier for each in map(Requirement, dependencies) if each.name == "obstore"]
    tested = Version(version("obstore"))
    assert tested in allowed
    assert f"{tested.major}.{tested.minor + 1}" not in allowed
