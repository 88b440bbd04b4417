#!/usr/bin/env bash
# Usage: certs/dev.sh [ADDRESS [DIRECTORY]] | kubectl apply -f -
#
# Writes tls.crt and tls.key for a `berth webhook` that runs outside the cluster, on port 9443 of this IPv4 address,
# and prints a webhook configuration that sends it every VM. The certificate lasts 30 days.
set -euo pipefail
address=${1:-127.0.0.1}
directory=${2:-$(dirname "$0")}
if ! [[ $address =~ ^[0-9]+(\.[0-9]+){3}$ ]]; then
  echo "$0: the first argument must be an IPv4 address that the API server can reach" >&2
  exit 2
fi

mkdir -p "$directory"
umask 077
log=$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 30 -subj /CN=berth-dev \
  -addext "subjectAltName=IP:$address" -keyout "$directory/tls.key" -out "$directory/tls.crt" 2>&1) ||
  { echo "$log" >&2; exit 1; }

cat <<YAML
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: berth
webhooks:
  - name: vm.berth.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    clientConfig:
      url: https://$address:9443/mutate
      caBundle: $(openssl base64 -A -in "$directory/tls.crt")
    rules:
      - {apiGroups: [kubevirt.io], apiVersions: ["*"], resources: [virtualmachines], operations: [CREATE, UPDATE]}
YAML
