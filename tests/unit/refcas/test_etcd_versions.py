"""Which releases of etcd may be defragmented while they run."""

import re

import pytest

from ravenna.refcas.etcd_history import is_safe_to_defragment
from tests.support.server import ROOT


@pytest.mark.parametrize("version", ["3.4.38", "3.4.100", "3.5.23", "3.6.5", "3.7.0", "3.10.0-rc.1", "4.0.0"])
def test_a_fixed_release_is_safe(version):
    assert is_safe_to_defragment(version)


@pytest.mark.parametrize("version", ["3.3.99", "3.4.37", "3.5.9", "3.5.22", "3.6.4", "3.6", "", "unknown"])
def test_an_older_or_unknown_release_is_not(version):
    assert not is_safe_to_defragment(version)


@pytest.mark.parametrize("manifest", ["compose.yaml", "kubernetes/etcd.yaml"])
def test_deploy_pins_a_safe_release(manifest):
    [version] = re.findall(r"image: \S+/etcd:v(\S+)", (ROOT / "deploy" / manifest).read_text())
    assert is_safe_to_defragment(version)
