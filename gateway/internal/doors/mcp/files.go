package mcp

import (
	"bytes"
	"context"
	"io"
	"net/http"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

const (
	// maxReadBytes bounds read_file, whose response is one message.
	maxReadBytes = 4 << 20
	// maxListed bounds the entries of a list that a model reads.
	maxListed = 500
)

type pathArgs struct {
	inSandbox
	Path string `json:"path" jsonschema:"absolute, or relative to the workspace"`
}

type writeArgs struct {
	inSandbox
	client.File
	Archive bool `json:"archive,omitempty" jsonschema:"content is a tar archive to unpack into the folder at path"`
}

type readArgs struct {
	pathArgs
	Archive bool `json:"archive,omitempty" jsonschema:"return the folder at path as a tar archive"`
}

type moveArgs struct {
	inSandbox
	client.Move
}

type deleteArgs struct {
	pathArgs
	Recursive bool `json:"recursive,omitempty" jsonschema:"delete a folder with all that it holds"`
}

func (d *door) addFileTools() {
	add(d, sdk.Tool{Name: "write_file", Description: "Write a file in a sandbox."}, nil, d.write)
	add(d, sdk.Tool{Name: "read_file", Description: "Read a file of up to 4 MiB from a sandbox.", Annotations: readOnly()}, nil, d.read)
	add(d, sdk.Tool{Name: "list_files", Description: `List a folder in a sandbox; "." is the workspace.`, Annotations: readOnly()}, nil, d.listFiles)
	add(d, sdk.Tool{Name: "stat_file", Description: "Give the type, size, mode and time of a path in a sandbox.", Annotations: readOnly()}, nil, d.stat)
	add(d, sdk.Tool{Name: "move_file", Description: "Rename a file or folder in a sandbox."}, nil, d.move)
	add(d, sdk.Tool{Name: "delete_file", Description: "Delete a file or folder in a sandbox."}, nil, d.deleteFile)
}

func (d *door) folder(ctx context.Context, caller admission.Caller, id, path string) (*sandboxes.Sandbox, sandboxes.ArchivePath, error) {
	at, err := sandboxes.ParseFolderPath(path)
	if err != nil {
		return nil, at, err
	}
	sandbox, err := d.Service.Sandbox(ctx, caller.Name, id)
	return sandbox, at, err
}

func (d *door) write(ctx context.Context, caller admission.Caller, args writeArgs) (*sdk.CallToolResult, error) {
	content, err := request.DecodeBytes("/content", "/encoding", args.Content, args.Encoding)
	if err != nil {
		return nil, err
	}
	result := jsonResult(map[string]any{"path": args.Path, "size_bytes": len(content)})
	if !args.Archive {
		return result, d.Service.Put(ctx, caller, args.SandboxID, args.Path, args.Mode, int64(len(content)), bytes.NewReader(content))
	}
	if args.Mode != "" {
		return nil, problem.Invalid("/mode", "an archive has its own modes")
	}
	sandbox, at, err := d.folder(ctx, caller, args.SandboxID, args.Path)
	if err != nil {
		return nil, err
	}
	return result, sandbox.PutArchive(ctx, caller, at, bytes.NewReader(content))
}

func (d *door) read(ctx context.Context, caller admission.Caller, args readArgs) (_ *sdk.CallToolResult, err error) {
	var content bytes.Buffer
	reserve := func(more int64) error {
		if size := int64(content.Len()) + more; size > maxReadBytes {
			return problem.New(http.StatusRequestEntityTooLarge, "file_too_large", "the file has %d bytes or more and read_file takes %d; print a part of it with exec_in_sandbox", size, maxReadBytes)
		}
		return sandboxes.ReserveResponse(ctx, caller, more)
	}
	if args.Archive {
		err = d.readArchive(ctx, caller, args, iofunc.Writer(func(p []byte) (int, error) {
			if err := reserve(int64(len(p))); err != nil {
				return 0, err
			}
			return content.Write(p)
		}))
	} else {
		err = d.Service.Get(ctx, caller, args.SandboxID, args.Path, func(size int64, file io.Reader) (err error) {
			if err = reserve(size); err == nil {
				_, err = content.ReadFrom(file)
			}
			return err
		})
	}
	return &sdk.CallToolResult{Content: []sdk.Content{fileContent(args.Path, content.Bytes())}}, err
}

func (d *door) readArchive(ctx context.Context, caller admission.Caller, args readArgs, to io.Writer) error {
	sandbox, at, err := d.folder(ctx, caller, args.SandboxID, args.Path)
	if err != nil {
		return err
	}
	return sandbox.GetArchive(ctx, caller, at, func(runner.Entry) error { return nil }, to)
}

func (d *door) listFiles(ctx context.Context, caller admission.Caller, args pathArgs) (*sdk.CallToolResult, error) {
	list, err := d.Service.ListFiles(ctx, caller, args.SandboxID, args.Path)
	return jsonResult(map[string]any{"entries": list.Entries[:min(len(list.Entries), maxListed)], "total": len(list.Entries)}), err
}

func (d *door) stat(ctx context.Context, caller admission.Caller, args pathArgs) (*sdk.CallToolResult, error) {
	entry, err := d.Service.Stat(ctx, caller, args.SandboxID, args.Path)
	return jsonResult(entry), err
}

func (d *door) move(ctx context.Context, caller admission.Caller, args moveArgs) (*sdk.CallToolResult, error) {
	return jsonResult(args.Move), d.Service.Move(ctx, caller, args.SandboxID, args.Move)
}

func (d *door) deleteFile(ctx context.Context, caller admission.Caller, args deleteArgs) (*sdk.CallToolResult, error) {
	return jsonResult(map[string]string{"deleted": args.Path}), d.Service.DeleteFile(ctx, caller, args.SandboxID, args.Path, args.Recursive)
}
