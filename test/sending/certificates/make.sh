#!/bin/sh
# Makes the certificates of the TLS tests. They are committed so that the tests need no openssl; the keys guard nothing.
set -e
out="$(cd "$(dirname "$0")" && pwd)"
cd "$(mktemp -d)"
touch index
printf '%s\n' '[ca]' default_ca=test '[test]' database=index serial=serial new_certs_dir=. default_md=sha256 \
  copy_extensions=copy policy=names '[names]' commonName=supplied > config

issue() {
  name="$1" subject="$2" extension="$3"
  shift 3
  openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$subject" -addext "$extension" \
    -keyout "$name.key" -out request
  openssl ca -batch -notext -config config -rand_serial -startdate 20200101000000Z -enddate 21200101000000Z \
    -keyfile ca.key -in request -out "$name.pem" "$@"
}
issue ca authority basicConstraints=critical,CA:TRUE -selfsign
issue server partner subjectAltName=DNS:partner.test,IP:127.0.0.1 -cert ca.pem
issue client sender extendedKeyUsage=clientAuth -cert ca.pem
issue self-signed private subjectAltName=IP:127.0.0.1 -selfsign -keyfile self-signed.key
cp ca.pem server.pem server.key client.pem client.key self-signed.pem self-signed.key "$out"
