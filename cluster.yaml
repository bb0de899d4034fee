# A Ray cluster on your own Linux hosts, with or without GPUs. Each needs sshd, rsync and the same
# python3, 3.11 or later. Fill in `provider` and `auth`, and from this folder run:
#
#   RAY_USAGE_STATS_ENABLED=0 ray up cluster.yaml
#   ray submit cluster.yaml examples/cluster/driver.py -- /data/scan.h5 /data/results.h5
#   ray down cluster.yaml
#
# `ray up` and `ray down` stop every Ray that this user has on these hosts. See docs/clusters.md.
cluster_name: tilestream

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: YOUR_USER
  # Ray copies this key to the head, which starts the workers. Make one just for the cluster.
  ssh_private_key: ~/.ssh/tilestream_cluster

# `ray up` makes ~/.ray/auth_token here, if there is none, and copies it to every host.
auth_mode: token

# tilestream is not published, so it is always installed from this checkout, never by name.
file_mounts:
  ~/tilestream-node/checkout/tilestream: ./tilestream
  ~/tilestream-node/checkout/pyproject.toml: ./pyproject.toml
  ~/tilestream-node/checkout/README.md: ./README.md
  ~/tilestream-node/checkout/LICENSE: ./LICENSE
  # If this folder holds wheels, the hosts install from them alone, and need no network.
  ~/tilestream-node/wheels: ./examples/cluster/wheels
rsync_exclude: [__pycache__]

setup_commands:
  - test -x ~/tilestream-node/venv/bin/pip || python3 -m venv ~/tilestream-node/venv
  - >-
    cd ~/tilestream-node &&
    if ls wheels/*.whl >/dev/null 2>&1; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=$PWD/wheels; fi &&
    if nvidia-smi -L >/dev/null 2>&1; then extras=cluster,gpu; else extras=cluster; fi &&
    venv/bin/pip install --quiet --no-compile --disable-pip-version-check "./checkout[$extras]"
  # `ray submit` and `ray down` find `python` and `ray` through this line.
  - >-
    grep -qs tilestream-node/venv ~/.bashrc ||
    printf '\n%s\n' 'PATH=~/tilestream-node/venv/bin:$PATH' >> ~/.bashrc

# Addresses are those that ssh used, which also works with no default route.
# Ray counts each host's CPUs and GPUs.
# With statistics off, Ray would still report that they are, so it is given no URL to report to.
# Its second autoscaler can leave listed hosts unstarted for good, so the first is used.
# By default it keeps used tiles for up to a second, which is gigabytes.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n $(ulimit -Hn);
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=none RAY_enable_autoscaler_v2=0
    RAY_free_objects_period_milliseconds=0
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3) --metrics-export-port=8080

worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n $(ulimit -Hn);
    RAY_USAGE_STATS_ENABLED=0 RAY_free_objects_period_milliseconds=0
    ray start --address=$(echo $SSH_CONNECTION | cut -d' ' -f1):6379
    --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3) --metrics-export-port=8080
