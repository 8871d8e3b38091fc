# A coordinator and two workers. Build the image with `docker build --tag rillway .`, put it where the
# nodes can pull it, set the store below, and make three Secrets:
#
#   kubectl create secret generic rillway-token --from-literal=token="$(openssl rand -hex 24)"
#   openssl req -x509 -newkey rsa:3072 -nodes -days 365 -keyout tls.key -out tls.crt \
#     -subj /CN=rillway -addext subjectAltName=DNS:rillway
#   kubectl create secret generic rillway-tls --from-file=tls.crt --from-file=tls.key \
#     --from-file=ca.crt=tls.crt
#   kubectl create secret generic rillway-store --from-literal=access-key=… --from-literal=secret-key=…
#
# `kubectl scale deployment rillway-worker --replicas N` then moves the queries, with their state.
apiVersion: v1
kind: Service
metadata:
  # Workers join by this name, so the certificate must have it.
  name: rillway
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: rillway
    app.kubernetes.io/component: coordinator
  ports:
    - name: rillway
      port: 7455
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rillway-coordinator
spec:
  # Its volume is the one commit point, so there is never a second.
  replicas: 1
  serviceName: rillway
  selector:
    matchLabels:
      app.kubernetes.io/name: rillway
      app.kubernetes.io/component: coordinator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rillway
        app.kubernetes.io/component: coordinator
    spec:
      automountServiceAccountToken: false
      # The Service's variables would start with RILLWAY_, as the settings do.
      enableServiceLinks: false
      # Time to commit after SIGTERM.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
      containers:
        - name: rillway
          image: rillway
          imagePullPolicy: IfNotPresent
          args: [serve]
          env:
            - name: RILLWAY_CHECKPOINT_STORE
              value: s3://your-bucket/rillway
            # Add AWS_ENDPOINT_URL for a store other than Amazon's. The workers are told all of these.
            - name: AWS_REGION
              value: us-east-1
            - name: AWS_ACCESS_KEY_ID
              valueFrom:
                secretKeyRef: {name: rillway-store, key: access-key}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom:
                secretKeyRef: {name: rillway-store, key: secret-key}
            - name: RILLWAY_TOKEN
              valueFrom:
                secretKeyRef: {name: rillway-token, key: token}
            - name: RILLWAY_TLS_CERT
              value: /etc/rillway/tls/tls.crt
            - name: RILLWAY_TLS_KEY
              value: /etc/rillway/tls/tls.key
            - name: RILLWAY_WORKERS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          ports:
            - name: rillway
              containerPort: 7455
          resources:
            # --memory is half of the limit.
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi}
          livenessProbe:
            httpGet: {path: /healthz, port: rillway, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          # The Service's name resolves, and so the workers join, only once this passes.
          readinessProbe:
            httpGet: {path: /readyz, port: rillway, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/rillway}
            - {name: tls, mountPath: /etc/rillway/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: rillway-tls}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rillway-worker
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: rillway
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rillway
        app.kubernetes.io/component: worker
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
      containers:
        # It has no probes. The coordinator watches it, and reports in rillway_worker_up.
        - name: rillway
          image: rillway
          imagePullPolicy: IfNotPresent
          args: [worker]
          env:
            - name: RILLWAY_JOIN
              value: rillway:7455
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            # A fixed port, for a NetworkPolicy to name. On IPv6, put the address in brackets.
            - name: RILLWAY_WORKER_LISTEN
              value: $(POD_IP):7456
            - name: RILLWAY_TOKEN
              valueFrom:
                secretKeyRef: {name: rillway-token, key: token}
            - name: RILLWAY_TLS_CA
              value: /etc/rillway/tls/ca.crt
            - name: RILLWAY_WORKERS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          ports:
            - name: exchange
              containerPort: 7456
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/rillway}
            - {name: tls, mountPath: /etc/rillway/tls, readOnly: true}
      volumes:
        # What a worker has committed is in the store, so its disk may go with the pod.
        - name: data
          emptyDir: {}
        - name: tls
          secret:
            secretName: rillway-tls
            items:
              - {key: ca.crt, path: ca.crt}
