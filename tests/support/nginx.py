"""nginx on loopback, set up as the guide to deploying says: with TLS, and here also under a prefix."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import find_program, free_port

_CONFIGURATION = """
daemon off;
master_process off;
pid {folder}/pid;
error_log stderr notice;
events {{}}
http {{
    access_log off;
    {temporary_paths}
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {folder}/certificate.pem;
        ssl_certificate_key {folder}/key.pem;
        location /batch/ {{
            proxy_pass {upstream}/;
            client_max_body_size 4g;
            proxy_set_header X-Forwarded-Proto $scheme;
        }}
    }}
}}
"""
_TEMPORARY_PATHS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def nginx_with_tls(upstream):
    """Yield the URL at which nginx serves `upstream`. Its certificate is self-signed."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        _make_certificate(folder)
        paths = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in _TEMPORARY_PATHS)
        configuration = Path(folder, "nginx.conf")
        configuration.write_text(
            _CONFIGURATION.format(folder=folder, port=port, upstream=upstream, temporary_paths=paths)
        )
        # Started by root, nginx would give its temporary folders to "nobody".
        user = ["-g", "user root;"] if os.geteuid() == 0 else []
        command = [find_program("nginx"), "-c", configuration, "-e", "stderr", *user]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as proxy:
            try:
                assert any("getrlimit" in line for line in proxy.stderr)  # It logs this once it has its port.
                yield f"https://127.0.0.1:{port}/batch"
            finally:
                proxy.kill()


def _make_certificate(folder):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", "key.pem"]
    command = [find_program("openssl"), "req", "-x509", *key, "-subj", "/CN=127.0.0.1", "-out", "certificate.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
