// Written by schemas/generate.py. The modules of goalguard_schemas say what each constant means.
export const PATH = "/v1/connect"
export const PROTOCOL = "goalguard.v1"
export const HEARTBEAT_MS = 5000
export const RECHECK_MS = 20000
export const CONTACT_MS = 15000
export const MAX_REASON_CHARS = 500
export const MAX_MODELS = 32
export const MAX_WORK = 64
export const MAX_RUNS = 64
export const MAX_FINGERPRINTS = 32
export const ESTIMATED = "~estimated"
export const HOUR_CACHE = "~1h"
export const SEARCHES = "~searches"
export const WORK_PAUSES = ["jobs-pending", "subagents-pending"]
export const TIMED_PAUSES = ["polling", "provider-error"]
export const AUTO_RESUMED_PAUSES = ["jobs-pending", "subagents-pending", "polling", "provider-error", "budget-wait", "out-of-contact"]
export const ID = /^[A-Za-z0-9_.:@~+=-]{1,128}$/
export const CODE = /^[A-Za-z0-9_-]{1,64}$/
export const MODEL_NAME = /^[A-Za-z0-9_.:@~+=/-]{1,160}$/
export const REPO_NAME = /^[A-Za-z0-9_.~+/-]{1,128}$/
/** @type {any} */
export const UNBRIEFED = {"type":"briefing","at":0,"allowance":{"goal":null,"bounds":{},"fresh":{"maxUsd":1000000},"overrunPercent":10,"halted":false,"share":null,"shareUntil":0,"unspent":{},"notices":true,"offlineRounds":10,"attendedCalls":10,"deferJobs":true,"deferChildren":true,"deferMs":1800000,"jobGraceMs":null,"repeatedSteps":null,"quiescence":true},"stop":null,"counting":{"maxGoalRounds":{"code":"round-budget","label":"Rounds","unit":"rounds","stops":"rounds","restarts":"goal"},"maxUnattendedRounds":{"code":"unattended-budget","label":"Rounds since you last typed","unit":"rounds","stops":"rounds","restarts":"act"},"maxTokens":{"code":"token-budget","label":"Tokens","unit":"tokens","stops":"calls","restarts":"message"},"maxUsd":{"code":"cost-budget","label":"Cost","unit":"usd","stops":"calls","restarts":"message"},"maxGoalMs":{"code":"time-budget","label":"Time","unit":"ms","stops":"calls","restarts":"message"}},"reserves":{},"prices":{},"listed":{},"fallback":[15000000,75000000,1500000,18750000]}
