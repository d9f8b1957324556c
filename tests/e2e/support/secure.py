"""A daemon that speaks TLS, with certificates that the openssl command makes."""

import signal
import ssl
import subprocess

import tritonclient.http
from daemon import PATIENCE_S, Daemon, wait_until
from rpcs import OPTIONS

MAKE_CERTIFICATES = """
issue() {
    name=$1 is_authority=$2; shift 2
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name \
        -addext basicConstraints=CA:$is_authority -addext subjectAltName=IP:127.0.0.1 \
        -addext keyUsage=digitalSignature,keyCertSign -config /dev/null \
        -keyout $name.key -out $name.pem "$@"
}
issue root true
issue middle true -CA root.pem -CAkey root.key
for leaf in first second; do
    issue $leaf false -CA middle.pem -CAkey middle.key
    cat middle.pem >>$leaf.pem
done
issue user false -CA root.pem -CAkey root.key
issue stranger false
openssl genpkey -algorithm ed25519 -out edwards.key
openssl x509 -in first.pem -outform der -out cert.der
openssl pkey -in first.key -outform der -out key.der
openssl pkey -in first.key -aes128 -passout pass:secret -out locked.key
openssl pkey -in first.key -aes128 -passout pass:secret -traditional -out old-locked.key
head -n -3 first.pem >cut.pem
head -n -2 first.key >cut.key
: >empty
"""


def make_certificates(folder):
    subprocess.run(["sh", "-ec", MAKE_CERTIFICATES], cwd=folder, check=True)
    return folder


class Secure(Daemon):
    """Its own connections use TLS, and take an end without close_notify as an error."""

    def __init__(self, files, *flags, pair=None, **options):
        cert, key = pair or (files / "first.pem", files / "first.key")
        super().__init__("--tls-cert", cert, "--tls-key", key, *flags, **options)
        self.files = files
        self.context = self.new_context()

    def new_context(self):
        # Debian's Python would take an end with no close_notify for a clean one.
        context = ssl.create_default_context(cafile=self.files / "root.pem")
        context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
        return context

    def connect_plainly(self, address=None):
        return super().connect(address)

    def connect(self, address=None):
        return self.context.wrap_socket(
            super().connect(address), server_hostname="127.0.0.1", suppress_ragged_eofs=False
        )

    def certificate_name(self):
        with self.connect() as connection:
            return connection.getpeercert()["subject"][0][0][1]

    def curl(self, path, *options):
        command = ["curl", "-sS", "--noproxy", "*", "--cacert", self.files / "root.pem", *options]
        url = f"https://{self.address}{path}"
        return subprocess.check_output([*command, url], timeout=PATIENCE_S)

    def stock_client(self, module):
        if module is tritonclient.http:
            return self.client(ssl=True, ssl_context_factory=self.new_context, ssl_options={})
        root = str(self.files / "root.pem")
        return module.InferenceServerClient(
            self.address, ssl=True, root_certificates=root, channel_args=OPTIONS
        )

    def reload(self, outcome):
        count = self.log().count(outcome)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.log().count(outcome) > count, outcome)
