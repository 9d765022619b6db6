"""A real S3-compatible server on loopback: SeaweedFS, with one bucket and one key."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import suppress

from pyarrow import fs

from tests.support.servers import free_port, until


class S3:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.key, self.secret = secrets.token_hex(8), secrets.token_hex(16)
        self.credentials = {"AWS_ACCESS_KEY_ID": self.key, "AWS_SECRET_ACCESS_KEY": self.secret}

    @staticmethod
    def program():
        return shutil.which("weed")

    def location(self, prefix, port=None):
        return f"s3://bucket/{prefix}?endpoint_override=127.0.0.1:{port or self.port}&scheme=http"

    def __enter__(self):
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        self.folder.mkdir()
        keys = [{"accessKey": self.key, "secretKey": self.secret}]
        identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [self.program(), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += ["-master.telemetry=false", "-master.peers=none", "-volume.max=100"]
        command += ["-master.volumeSizeLimitMB=512", "-volume.minFreeSpace=100MiB"]
        command += ["-s3", "-s3.config=s3.json", f"-s3.port={self.port}", "-s3.port.iceberg=0"]
        command += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
        for part in ("master", "volume", "filer"):
            command += [f"-{part}.port={free_port()}", f"-{part}.port.grpc={free_port()}"]
        command.append(f"-s3.port.grpc={free_port()}")
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        self.files = fs.S3FileSystem(
            access_key=self.key,
            secret_key=self.secret,
            region="us-east-1",
            endpoint_override=f"http://127.0.0.1:{self.port}",
            allow_bucket_creation=True,
            request_timeout=60,  # SeaweedFS can take many seconds over its first writes.
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )
        try:
            until(self._takes_files)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def _takes_files(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError):
            self.files.create_dir("bucket")
            with self.files.open_output_stream("bucket/probe") as file:
                # Smaller files are taken at once, while larger ones still wait for their volumes.
                file.write(bytes(12 * 2**20))
            return True

    def names(self, folder):
        """The files below a folder of the bucket, as S3 itself lists them."""
        selector = fs.FileSelector(f"bucket/{folder}", allow_not_found=True, recursive=True)
        return sorted(info.base_name for info in self.files.get_file_info(selector) if info.is_file)
