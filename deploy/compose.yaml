# Three members of etcd and two nodes, on one host and a shared volume:
#   RAVENNA_ADMIN_TOKEN=... docker compose -f deploy/compose.yaml up
# The nodes encrypt their links with a key that they derive from the token.
name: ravenna

x-etcd: &etcd
  image: gcr.io/etcd-development/etcd:v3.5.36
  restart: unless-stopped
  environment:
    ETCD_DATA_DIR: /data
    ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
    ETCD_LISTEN_PEER_URLS: http://0.0.0.0:2380
    ETCD_INITIAL_CLUSTER: etcd0=http://etcd0:2380,etcd1=http://etcd1:2380,etcd2=http://etcd2:2380

x-node: &node
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  stop_grace_period: 75s
  depends_on: [etcd0, etcd1, etcd2]
  environment:
    RAVENNA_ADMIN_TOKEN: ${RAVENNA_ADMIN_TOKEN:?make one with openssl rand -hex 24}
    RAVENNA_ETCD: etcd0:2379,etcd1:2379,etcd2:2379
    RAVENNA_BLOB: file:///blobs
    # Longer than a load balancer keeps an idle connection, which is 60 s on AWS.
    RAVENNA_IDLE_TIMEOUT: 75s
  volumes: ["blobs:/blobs"]
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8420/readyz')"]
    interval: 10s

services:
  etcd0:
    <<: *etcd
    command:
      - etcd
      - --name=etcd0
      - --advertise-client-urls=http://etcd0:2379
      - --initial-advertise-peer-urls=http://etcd0:2380
    volumes: ["etcd0:/data"]
  etcd1:
    <<: *etcd
    command:
      - etcd
      - --name=etcd1
      - --advertise-client-urls=http://etcd1:2379
      - --initial-advertise-peer-urls=http://etcd1:2380
    volumes: ["etcd1:/data"]
  etcd2:
    <<: *etcd
    command:
      - etcd
      - --name=etcd2
      - --advertise-client-urls=http://etcd2:2379
      - --initial-advertise-peer-urls=http://etcd2:2380
    volumes: ["etcd2:/data"]
  node0:
    <<: *node
    command: [serve, "--advertise=node0:8421"]
    ports: ["127.0.0.1:8420:8420"]
  node1:
    <<: *node
    command: [serve, "--advertise=node1:8421"]
    ports: ["127.0.0.1:8422:8420"]

volumes: {blobs: {}, etcd0: {}, etcd1: {}, etcd2: {}}
