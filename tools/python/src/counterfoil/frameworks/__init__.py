"""One line that enforces every tool call, handover and model call of a framework's agents.

Each of `google_adk`, `langgraph`, `openai_agents` and `pydantic_ai` imports its framework and has an `enforce`.
"""
