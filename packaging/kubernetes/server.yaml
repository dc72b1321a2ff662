# A Spark Connect server whose executors come and go with the work. Put your image in place of both `firesteel:latest`.
# It has no TLS and so listens on loopback: reach it with `kubectl port-forward`, or add a TLS proxy to the pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: firesteel
spec:
  replicas: 1
  selector:
    matchLabels: {app: firesteel}
  template:
    metadata:
      labels: {app: firesteel}
    spec:
      serviceAccountName: firesteel
      containers:
        - name: server
          image: firesteel:latest
          args:
            - firesteel
            - server
            - --port=15002
            - --master=k8s://
            - --conf=spark.kubernetes.container.image=firesteel:latest
            - --conf=spark.kubernetes.driver.pod.name=$(POD_NAME)
            - --conf=spark.driver.host=$(POD_IP)
            - --conf=spark.firesteel.ui.host=$(POD_IP)
            - --conf=spark.dynamicAllocation.enabled=true
            - --conf=spark.dynamicAllocation.maxExecutors=8
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: SPARK_CONNECT_AUTHENTICATE_TOKEN
              valueFrom: {secretKeyRef: {name: firesteel, key: token}}
            - name: FIRESTEEL_UI_TOKEN
              valueFrom: {secretKeyRef: {name: firesteel, key: ui-token}}
          readinessProbe:
            httpGet: {path: /readyz, port: 4040}
          livenessProbe:
            httpGet: {path: /healthz, port: 4040}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
