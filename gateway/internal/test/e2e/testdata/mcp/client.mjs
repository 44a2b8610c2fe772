// Runs code and reads a denial with the official TypeScript client, over both transports.
import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const transports = {
  http: new StreamableHTTPClientTransport(new URL(`${process.env.SALLYPORT_URL}/mcp`), {
    requestInit: { headers: { Authorization: `Bearer ${process.env.SALLYPORT_TOKEN}` } },
  }),
  stdio: new StdioClientTransport({ command: "sallyport", args: ["mcp"], env: process.env }),
};

for (const [name, transport] of Object.entries(transports)) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport);
  const { tools } = await client.listTools();
  assert.ok(tools.find((tool) => tool.name === "run_code").inputSchema.properties.code);

  const program = { language: "python", code: "print(6 * 7)", limits: { timeout: "50s" } };
  const ran = await client.callTool({ name: "run_code", arguments: program });
  assert.ok(!ran.isError);
  assert.equal(ran.structuredContent.result.stdout, "42\n");

  const denied = await client.callTool({ name: "run_code", arguments: { ...program, container: { network: "bridge" } } });
  assert.equal(denied.isError, true);
  assert.match(denied.content[0].text, /network\.none/);
  assert.equal(denied.structuredContent.decision.fix[0].path, "/container/network");

  await client.close();
  console.log(`${name}: ok`);
}
