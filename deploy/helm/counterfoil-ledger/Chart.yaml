apiVersion: v2
name: counterfoil-ledger
description: A Counterfoil ledger with standbys on a bucket. docs/kubernetes.md says how to install it.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
