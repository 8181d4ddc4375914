FROM golang:1.26-alpine AS build
# If go.mod asks for a later patch release than the image has, Go fetches it.
ENV CGO_ENABLED=0 GOTOOLCHAIN=auto
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY internal internal
COPY pkg pkg
RUN go build -trimpath -ldflags="-s -w" -o /out/ ./cmd/...
COPY deploy/compose/jaegerproxy deploy/compose/jaegerproxy
RUN go build -trimpath -ldflags="-s -w" -o /jaegerproxy ./deploy/compose/jaegerproxy

# Jaeger, behind a password, for compose.yaml.
FROM jaegertracing/jaeger:2.12.0 AS jaeger
COPY --from=build /jaegerproxy /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/jaegerproxy"]

# Tasks run inside the agent's container, so the image has a shell. Add here whatever
# else your tasks need.
FROM alpine:3.22
RUN adduser -D -u 10001 -h /home/billet billet
COPY --from=build /out/ /usr/local/bin/
COPY deploy/compose/setup.sh /usr/local/share/billet/setup.sh
USER 10001:10001
WORKDIR /home/billet
CMD ["billet", "--help"]
