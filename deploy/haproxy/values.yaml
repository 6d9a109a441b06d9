provider: haproxy
cloudConfig:
  pools:
    - name: lan
      addresses: [10.0.1.20-10.0.1.40]
