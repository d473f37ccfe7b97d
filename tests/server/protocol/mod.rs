//! Tesseron, the Agent Host Protocol and MCP.

mod ahp_client;
mod fixtures;
mod mcp;
mod mcp_clients;
mod reconnect;
mod reverse;
mod tesseron;
