# A DaemonSet runs `fabricheck label --annotate` on each node of the pool, and a Job runs `fabricheck label`.

nodepool:
  selector: agentpool=gpu  # --selector: a label selector, or a mapping of labels; empty for all nodes
  selectorLabel: ""  # the name in Azure's chart; it comes first

controller:
  image: ""  # required: build it from the Containerfile
  imagePullPolicy: IfNotPresent
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  podSecurityContext: {}  # replaces the default, which is a user other than root
  env: []

# The image that has the discovery tool and /bin/sh. With no repository it is the controller's, which has
# ibnetdiscover but not sharp_cmd.
image:
  repository: mcr.microsoft.com/aznhc/aznhc-nv
  tag: 1.2.0
  pullPolicy: IfNotPresent
kubectl: {}  # Azure's chart names an image here; this one needs none
imagePullSecrets: []  # names, or `- name: ...`

discovery:
  tool: sharp_cmd  # --tool: or ibnetdiscover, or auto
  device: ""  # --device, such as mlx5_0:1; default: detected
  timeoutSeconds: 300  # --timeout
  # Privileged gives it /dev/infiniband and lets it raise memlock. Where a device plugin offers the umad
  # devices, turn that off, add IPC_LOCK and SYS_RESOURCE, and put the plugin's resource in `resources`.
  securityContext: {privileged: true, runAsUser: 0, runAsNonRoot: false}
  resources: {}
  # Either of these takes the place of live discovery, and then nothing is privileged.
  file: ""  # a topology's text of up to about 500 kB, best given with --set-file
  configMap: ""  # an existing ConfigMap with the key `topology`, which may be gzipped

guids:
  enabled: true  # off if Azure's node labeler already runs, or if the topology has the nodes' names
  sysfs: /sys  # on the node
  waitSeconds: 120  # --wait-for-guids: how long the Job waits for the DaemonSet
  resources:
    requests: {cpu: 10m, memory: 64Mi}

watch: false  # --watch: a Deployment that follows nodes as they come and go, in place of the Job
intervalSeconds: 600  # --interval
dryRun: false  # --dry-run, for the labels
extraArgs: []

tolerations:
  - {key: nvidia.com/gpu, operator: Exists}
  - {key: amd.com/gpu, operator: Exists}
  - {key: sku, operator: Exists}
  - {key: kubernetes.azure.com/scalesetpriority, operator: Exists}

rbac:
  create: true
