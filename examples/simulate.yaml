# yaml-language-server: $schema=../docs/allotment.schema.json
tenants:
  research: {weight: 2}
  media: {weight: 1}

nodes:
  - {name: cpu1, capacity: {cpu: 16, memory: 32GiB}}
  - {name: gpu1, capacity: {cpu: 16, memory: 64GiB, gpu: 2}}
  - {name: gpu2, capacity: {cpu: 16, memory: 64GiB, gpu: 2}}

jobs:
  - {name: backup, tenant: media, needs: {cpu: 8}, running_on: cpu1, duration: 2m}

  - &encode {tenant: media, needs: {cpu: 4, memory: 4GiB}, duration: 3m, timeout: 4m}
  - *encode
  - *encode
  - *encode
  - {<<: *encode, duration: 100s}
  - {<<: *encode, duration: 140s}
  - {<<: *encode, duration: 200s}
  - {<<: *encode, duration: 90s}
  - {<<: *encode, duration: 160s}
  - {<<: *encode, duration: 120s}
  - {<<: *encode, duration: 220s}
  - {<<: *encode, duration: 80s}

  - &tune {tenant: research, needs: {cpu: 6, memory: 16GiB, gpu: 0.5}, duration: 4m, preemptible: true}
  - {<<: *tune, duration: 150s}
  - {<<: *tune, duration: 300s}
  - {<<: *tune, duration: 200s}
  - {<<: *tune, duration: 180s}
  - {<<: *tune, duration: 260s}
  - {<<: *tune, duration: 120s}
  - {<<: *tune, duration: 210s}

  - &train
    name: train-0
    tenant: research
    needs: {cpu: 8, memory: 48GiB, gpu: 2}
    gang: {key: train, size: 2}
    priority: 5
    submit_at: 100s
    duration: 5m
  - {<<: *train, name: train-1}
