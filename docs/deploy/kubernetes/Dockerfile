# The gateway's image. The build context is a folder that contains a Linux "sallyport" binary.
# The base image provides the CA certificates, and the shell that the init container uses to populate the state folder.
ARG BASE=alpine:3
FROM ${BASE}

COPY sallyport /usr/local/bin/sallyport
ENV SALLYPORT_DIR=/state
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/sallyport"]
CMD ["serve"]
