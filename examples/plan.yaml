# Where would this work go on these hosts? Nothing runs, and no server is needed:
#
#   billet plan examples/plan.yaml
hosts:
  - id: cpu-1
    capacity: {cpu: 32, memory: 128Gi}
    tags: [ssd]
  - id: gpu-1
    capacity: {cpu: 16, memory: 64Gi, gpu: 2}
    labels: {gpu_model: T4, vram_gb: 16}
  - id: gpu-2
    capacity: {cpu: 64, memory: 512Gi, gpu: 4}
    labels: {gpu_model: A100, vram_gb: 80}

tasks:
  - id: etl
    resources: {cpu: 24, memory: 96Gi}
    tags: [ssd]
  - id: train
    resources: {cpu: 32, memory: 256Gi, gpu: 3}
    require: {vram_gb: {gte: 40}}

  # Two halves share one device.
  - id: serve-a
    resources: {cpu: 2, gpu: 0.5}
    require: {gpu_model: [T4, A10]}
  - id: serve-b
    resources: {cpu: 2, gpu: 0.5}
    require: {gpu_model: [T4, A10]}

  # This one does not fit: train has taken three of the four large GPUs.
  - id: finetune
    resources: {cpu: 8, gpu: 2}
    require: {gpu_model: A100}
