"""Real servers for the cloud stores, on loopback and with static keys."""

import base64
import http.client
import os
import signal
import subprocess
import uuid
from contextlib import closing, suppress

from tests.support.ports import free_port
from tests.support.programs import program
from tests.support.server import until

BUCKET = "ravenna"


def use_env(monkeypatch, env):
    """Make these the only cloud variables, so that no test can reach a developer's real account."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in env.items():
        monkeypatch.setenv(name, value)


class _Cloud:
    """A blob server with one bucket. It is not running until `start`, and keeps its port and its blobs from
    one start to the next.
    """

    def __init__(self, folder):
        self.folder = folder
        self.process = None
        self.port = free_port()

    @property
    def env(self):
        """The variables with which a client reaches it and logs in."""
        return self.env_for(self.port, self.secret)

    def new_url(self):
        """Return the URL of a new, empty blob store, which is a prefix in the bucket."""
        return f"{self.scheme}://{BUCKET}/{uuid.uuid4().hex}"

    def stop(self):
        """End it, even if a test has left it paused."""
        if self.process:
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
            self.process.kill()
            self.process.wait()

    def _launch(self, command, env, ready_path):
        self.folder.mkdir(parents=True, exist_ok=True)
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), **env}
        with (self.folder / "output").open("ab") as output:
            self.process = subprocess.Popen(
                command, env=env, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        try:
            until(lambda: self._answers(ready_path))
        except BaseException:
            self.stop()
            raise

    def _answers(self, path):
        assert self.process.poll() is None, (self.folder / "output").read_text()
        with (
            suppress(OSError),
            closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)) as link,
        ):
            link.request("GET", path)
            return link.getresponse().status < 500
        return False


class Azurite(_Cloud):
    """Microsoft's emulator of Azure Blob Storage."""

    scheme = "az"
    account = "tester"
    secret = base64.b64encode(b"the key of a storage account for tests").decode()

    def env_for(self, port, secret):
        """Return a client's variables with another port or secret, such as a relay's or a wrong one."""
        endpoint = f"BlobEndpoint=http://127.0.0.1:{port}/{self.account}"
        return {
            "AZURE_STORAGE_CONNECTION_STRING": f"{endpoint};AccountName={self.account};AccountKey={secret}"
        }

    def start(self):
        """Start it, and create the container unless it exists."""
        from azure.storage.blob import ContainerClient  # slow to import, and most tests do without

        command = [program("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", str(self.port)]
        command += ["--location", self.folder, "--silent", "--skipApiVersionCheck", "--disableTelemetry"]
        self._launch(command, {"AZURITE_ACCOUNTS": f"{self.account}:{self.secret}"}, "/")
        login = self.env["AZURE_STORAGE_CONNECTION_STRING"]
        with ContainerClient.from_connection_string(login, BUCKET, use_env_settings=False) as container:
            if not container.exists():
                container.create_container()


class Minio(_Cloud):
    """MinIO, a server that speaks S3."""

    scheme = "s3"
    account = "tester"
    secret = "TheSecretKeyOfAServerForTests000"

    def env_for(self, port, secret):
        """Return a client's variables with another port or secret, such as a relay's or a wrong one."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": self.account,
            "AWS_SECRET_ACCESS_KEY": secret,
        }

    def start(self):
        """Start it, with its calls to the outside turned off."""
        (self.folder / "data" / BUCKET).mkdir(parents=True, exist_ok=True)  # A folder here is a bucket.
        command = [program("minio"), "server", "--quiet", "--address", f"127.0.0.1:{self.port}", "data"]
        env = {"MINIO_ROOT_USER": self.account, "MINIO_ROOT_PASSWORD": self.secret}
        env |= {"MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off"}
        self._launch(command, env, "/minio/health/cluster")
