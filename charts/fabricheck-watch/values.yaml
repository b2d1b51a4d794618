# A DaemonSet runs `fabricheck watch` and `fabricheck publish`, and a CronJob runs `fabricheck patrol`.
# The pods use the host's network and a host folder, so the namespace needs the Pod Security level `privileged`.

image: ""  # --image, required for rounds: any image with Python and NCCL, best the one that will train
imagePullSecrets: []  # --pull-secret; also for the controller. Names, or `- name: ...`
nodeLabels: {}  # watch and test only the nodes with these labels; default: watch all, and test those with GPUs
ignore: []  # --ignore
stateDir: /var/lib/fabricheck  # each node's history. The round's tests read it too

controller:  # fabricheck itself, in the watchers and the rounds
  image: ""  # required: build it from the Containerfile
  imagePullPolicy: IfNotPresent
  env: []

watcher:
  enabled: true
  interval: 15s  # --interval
  listen: 127.0.0.1:9747  # --listen, on the node's own network; ":9747" lets Prometheus in
  privileged: false  # lets it read the kernel's Xid messages
  extraArgs: []  # any other options of `fabricheck watch`
  resources:  # of each of its two containers
    requests: {cpu: 10m, memory: 64Mi}
  tolerations:
    - {operator: Exists}

patrol:
  enabled: true
  schedule: "17 * * * *"
  suspend: false
  action: none  # `cordon` is --drain and `taint` is --taint. With `none`, the round has no right to change a node
  maxDrain: ""  # --max-drain
  nodes: 32  # --nodes
  passes: 3  # --passes
  keepRuns: 24  # --keep-runs
  priorityClassName: ""  # of the tests' pods; default: a class below all other work, which the chart makes
  podPatch: {}  # --pod-patch
  extraArgs: []  # any other options of `fabricheck patrol`
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}  # where the round itself runs. Its account can change any node, so choose trusted ones
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
