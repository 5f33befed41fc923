"""Parsing the file list of an rsync daemon."""

import pytest

from ravenna.errors import FailedPrecondition
from ravenna.mirror.rsync.listing import parse_line


@pytest.mark.parametrize(
    "path", [b"../x", b"/x", b"a/../../x", b"a\\#000", b"a\\#057\\#057b", b"\\#056\\#056"]
)
def test_a_listed_path_cannot_lead_outside(path):
    with pytest.raises(FailedPrecondition):
        parse_line(b"//>f+++++++++ rw-r--r-- 2 2020/01/01-00:00:00 %s//\n" % path)
