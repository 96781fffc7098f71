# DATA=/absolute/folder docker compose -f docker/compose.yaml run --build --rm cuda [OPTIONS]
name: gpuloader

x-bench: &bench
  entrypoint: python -m bench --out /out ${DATA:+--data /data}
  user: ${BENCH_USER:-0:0}
  init: true
  network_mode: none
  shm_size: 16gb # torch's workers pass batches through it
  volumes:
    - type: bind
      source: ${DATA:-.}
      target: /data
      read_only: true
      bind:
        create_host_path: false
    - ${OUT:-../out/bench}:/out
    - cache:/cache

services:
  cpu:
    <<: *bench
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu

  cuda:
    <<: *bench
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cuda
      args:
        DRIVER_CUDA: ${DRIVER_CUDA:-13}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

volumes:
  cache:
