FROM golang:1.26-alpine AS build
# If go.mod asks for a later patch release than the image has, Go fetches it.
ENV CGO_ENABLED=0 GOTOOLCHAIN=auto
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -trimpath -ldflags="-s -w" -o /out/ ./cmd/...

# Tasks run inside the agent's container, so the image has a shell. Build on it to
# add whatever else your tasks need.
FROM alpine:3.22
# A new named volume takes its owner from the directory that it is mounted on.
RUN adduser -D -u 10001 billet && install -d -o billet -g billet /var/lib/billet
COPY --from=build /out/ /usr/local/bin/
USER 10001
WORKDIR /var/lib/billet
CMD ["billet", "--help"]
