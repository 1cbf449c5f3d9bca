# The head, with its state on a volume. Set the image here and in ../config/kubernetes.toml.
apiVersion: v1
kind: Service
metadata:
  name: tunefork-head
  namespace: tunefork
spec:
  selector:
    app.kubernetes.io/name: tunefork-head
  ports:
    - name: tunefork
      port: 7437
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tunefork-head
  namespace: tunefork
spec:
  serviceName: tunefork-head
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tunefork-head
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tunefork-head
    spec:
      serviceAccountName: tunefork-head
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: head
          image: registry.example.com/tunefork:0.1.0
          args:
            - tunefork-head
            - --state=/var/lib/tunefork/head
            - --listen=0.0.0.0:7437
            - --config=/etc/tunefork/head.toml
          ports:
            - containerPort: 7437
          readinessProbe:
            tcpSocket:
              port: 7437
          resources:
            requests:
              cpu: 500m
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: state
              mountPath: /var/lib/tunefork
            - name: config
              mountPath: /etc/tunefork
      volumes:
        - name: config
          configMap:
            name: tunefork-config
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 50Gi
