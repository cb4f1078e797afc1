# From the repository's root: docker build -f docker/Dockerfile --target cpu .   (or --target gpu)
FROM python:3.14-slim AS base
RUN pip install --no-cache-dir uv \
    && useradd --uid 50000 --create-home understanding \
    && install -d -o understanding /workspace /airflow /airflow/dags /airflow/logs /cache
ENV UV_SYSTEM_PYTHON=1 UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 \
    UNDERSTANDING_HOME=/workspace UNDERSTANDING_CACHE=/cache/networks HF_HOME=/cache/hub AIRFLOW_HOME=/airflow
WORKDIR /workspace

FROM base AS cpu
RUN --mount=target=/source uv pip install --torch-backend cpu -c /source/constraints.txt "/source[cluster]"
USER understanding
ARG PREPARE_MODELS
RUN test -z "$PREPARE_MODELS" || understanding prepare-models
CMD ["understanding", "--help"]

# The torch wheels include CUDA, so the host needs only NVIDIA's driver and container toolkit.
# faiss-cpu must be removed first, because faiss-gpu installs the same module.
FROM base AS gpu
# Triton compiles a C launcher for torch's kernels at run time.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
RUN --mount=target=/source uv pip install -c /source/constraints.txt "/source[cluster]" \
    && uv pip uninstall faiss-cpu \
    && uv pip install -c /source/constraints.txt faiss-gpu
USER understanding
ARG PREPARE_MODELS
RUN test -z "$PREPARE_MODELS" || understanding prepare-models
CMD ["understanding", "--help"]
