import shutil
import socket

import pytest

import auditor

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONFIDE_AUDIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("cluster"):
        interfaces = {name for _, name in socket.if_nameindex()}
        with open("/proc/net/route") as routes:
            routed = {line.split()[0] for line in routes.readlines()[1:]} - {"lo"}
        if routed or any(name.startswith(("eth", "en", "wl", "veth")) for name in interfaces):
            pytest.fail("Run the cluster tests in a network namespace that has only loopback: see .ci/run.")


@pytest.fixture(scope="session")
def baseline(tmp_path_factory):
    from support.worlds import LOGGED, clean

    folder = tmp_path_factory.mktemp("shared") / "baseline"
    return auditor.calibrate(clean(1500, 2), reference=clean(900, 1), out=folder, slice_column="channel", **LOGGED)


@pytest.fixture
def audit(baseline, tmp_path):
    """Audit a table against the shared baseline."""

    def run(data, out="audit", **options):
        return auditor.audit(data, **{"baseline": baseline, "out": tmp_path / out, "no_pdf": True, **options})

    return run


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def tag_baseline(tmp_path_factory):
    from support.worlds import tagged

    options = {"logits_column": "scores", "threshold": [0.4, "threat=0.15"], "max_error": 0.1}
    return auditor.calibrate(
        tagged(1500, 2), reference=tagged(600, 1), out=tmp_path_factory.mktemp("tags") / "b", **options
    )


@pytest.fixture
def audit_tags(tag_baseline, tmp_path):
    """Audit a table with several labels a row against the shared baseline."""

    def run(data, out="audit", **options):
        return auditor.audit(data, **{"baseline": tag_baseline, "out": tmp_path / out, "no_pdf": True, **options})

    return run


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    assert shutil.which("chromium"), "chromium is not on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
