# A job with a cluster of its own, for KubeRay 1.6 or later. Build the image from the Dockerfile
# beside this file, name a ReadWriteMany volume that holds the data, and run:
#
#   kubectl apply -f examples/cluster/kuberay.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tilestream
spec:
  entrypoint: python /opt/tilestream/driver.py --nodes=5 /data/scan.h5 /data/results.h5
  backoffLimit: 2 # each new try resumes from the checkpoint on the volume
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # no readers: its cores are for the planner, the merge and consumers
      template:
        spec:
          containers:
            - name: head
              image: &image YOUR_REGISTRY/tilestream:0.1.0
              resources:
                limits: { cpu: "4", memory: 16Gi }
              volumeMounts: &mounts
                - { name: data, mountPath: /data }
          volumes: &volumes
            - name: data
              persistentVolumeClaim: { claimName: YOUR_CLAIM }
    workerGroupSpecs:
      - groupName: readers
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                resources:
                  # For GPUs, add `nvidia.com/gpu: 1`, and build with EXTRAS=cluster,gpu.
                  limits: { cpu: "16", memory: 64Gi }
                volumeMounts: *mounts
            volumes: *volumes
