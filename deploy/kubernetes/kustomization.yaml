# Set the image and the blob store here, make the secret, and apply:
#   kubectl create secret generic ravenna --from-literal=RAVENNA_ADMIN_TOKEN=...   (and the store's keys)
#   kubectl apply -k deploy/kubernetes
# Make the token with `openssl rand -hex 24`. The nodes encrypt their links with a key that they derive from it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [etcd.yaml, ravenna.yaml]
images:
  - {name: ravenna, newName: registry.example.com/ravenna, newTag: 0.1.0}
configMapGenerator:
  - name: ravenna-settings
    literals:
      - RAVENNA_BLOB=s3://BUCKET/ravenna
      - RAVENNA_ETCD=etcd-0.etcd:2379,etcd-1.etcd:2379,etcd-2.etcd:2379
      - RAVENNA_CACHE_SIZE=20GiB
      # Where pods have IPv6 addresses, make this [::]:8420.
      - RAVENNA_LISTEN=0.0.0.0:8420
      # Longer than a load balancer keeps an idle connection, which is 60 s on AWS.
      - RAVENNA_IDLE_TIMEOUT=75s
