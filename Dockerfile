# One image for the API and for Ray's nodes. PyTorch's wheels bring CUDA, and run on a CPU too.
FROM python:3.11-slim

# The health checks use curl.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl \
    && rm -rf /var/lib/apt/lists/*

ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt
WORKDIR /src

# The dependencies take gigabytes, so they get a layer that outlives changes to the source.
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt \
    && pip install --requirement requirements.txt
COPY . .
RUN pip install --no-deps .

# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --create-home --uid 1000 dropworks \
    && install -d -o dropworks -g dropworks /var/lib/dropworks /var/lib/dropworks/storage \
        /var/lib/dropworks/data /var/lib/dropworks/cache
USER dropworks
WORKDIR /home/dropworks
ENV DROPWORKS_HOME=/var/lib/dropworks XDG_CACHE_HOME=/var/lib/dropworks/cache PYTHONUNBUFFERED=1

EXPOSE 8470
CMD ["dropworks", "serve", "--host", "0.0.0.0"]
