# docker build -f docker/Dockerfile -t tidings .

FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN docker/build-static /out

FROM scratch
COPY --from=build /out/tidings /usr/local/bin/tidings
USER 65532:65532
# Made after USER, so that a new volume mounted there belongs to that user.
WORKDIR /data
WORKDIR /workspace
ENV PATH=/usr/local/bin TIDINGS_LISTEN=0.0.0.0:7480
EXPOSE 7480
HEALTHCHECK --interval=10s --timeout=3s CMD ["tidings", "health"]
ENTRYPOINT ["tidings"]
CMD ["serve", "/workspace"]
