# An image for the CPU, built from the last commit:
#
#   git archive HEAD | docker build --file deploy/Dockerfile --tag tensord -

FROM debian:12-slim AS build
COPY . /src
RUN /src/scripts/build && make -C /src/build install-strip DESTDIR=/staged

FROM debian:12-slim
RUN apt-get update && \
    apt-get install --yes --no-install-recommends ca-certificates libcurl4 \
        libjansson4 libnghttp2-14 libopenblas0-pthread libpcre2-8-0 libprotobuf-c1 libssl3 \
        libsystemd0 libutf8proc2 libuv1 libxxhash0 zlib1g \
        libexif12 libjpeg62-turbo libkissfft-float131 libsndfile1 libsoxr0 libspng0 libwebp7 \
        libmpg123-0 libvorbisfile3 libwebpdemux2 && \
    rm -rf /var/lib/apt/lists/* && \
    install --directory --owner 65532 --group 65532 /cache
COPY --from=build /staged/usr/local/bin/ /usr/local/bin/

# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV HF_HOME=/cache TENSORD_KERNEL_CACHE=/cache \
    TENSORD_LISTEN=0.0.0.0:8000 TENSORD_ADMIN_LISTEN=127.0.0.1:8002
EXPOSE 8000
ENTRYPOINT ["tensord"]
