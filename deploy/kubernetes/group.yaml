# A group of three, which goes on without any one of them. Clients use redis://:PASSWORD@forebay:6379.
# Build the Dockerfile, push the image where the cluster can pull it, name it below, and then:
#
#   kubectl create secret generic forebay --from-literal=password="$(openssl rand -hex 16)" \
#     --from-literal=raft-secret="$(openssl rand -hex 32)"
#   kubectl apply -f group.yaml
apiVersion: v1
kind: Service
metadata:
  name: forebay
spec:
  selector: {app: forebay}
  ports:
    - {name: resp, port: 6379}
---
apiVersion: v1
kind: Service
metadata:
  name: forebay-nodes
spec:
  clusterIP: None
  # No member is ready until they have found each other.
  publishNotReadyAddresses: true
  selector: {app: forebay}
  ports:
    - {name: raft, port: 7379}
    - {name: metrics, port: 9121}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: forebay
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: forebay}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: forebay
spec:
  serviceName: forebay-nodes
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: forebay}
  template:
    metadata:
      labels: {app: forebay}
    spec:
      # The variables of a service named forebay would look like settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: forebay}
      containers:
        - name: forebay
          image: forebay:latest
          args:
            - --dir=/data/store
            - --bind=0.0.0.0
            - --port=6379
            - --http-bind=0.0.0.0
            - --http-port=9121
            - --maxmemory=256mb
            - --requirepass-file=/etc/forebay/password
            - --raft-listen=0.0.0.0:7379
            - --raft-announce=$(POD_NAME).forebay-nodes:7379
            - --raft-members=forebay-0.forebay-nodes:7379,forebay-1.forebay-nodes:7379,forebay-2.forebay-nodes:7379
            - --raft-secret-file=/etc/forebay/raft-secret
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: resp, containerPort: 6379}
            - {name: metrics, containerPort: 9121}
          resources:
            # maxmemory, its margin of 16 MB, and room for the kernel's socket buffers.
            requests: {cpu: 500m, memory: 384Mi}
            limits: {memory: 384Mi}
          # The port opens once the store is recovered, which a restart would only begin again.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: secrets, mountPath: /etc/forebay, readOnly: true}
      volumes:
        - name: secrets
          secret: {secretName: forebay}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
