# The gateway's image. Build it with the folder that holds a Linux "sallyport" as the context.
# The base gives the authorities' certificates, and the shell that fills the state folder.
ARG BASE=alpine:3
FROM ${BASE}

COPY sallyport /usr/local/bin/sallyport
ENV SALLYPORT_DIR=/state
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/sallyport"]
CMD ["serve"]
