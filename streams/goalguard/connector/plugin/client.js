// The browser's half of the chip. It polls the route in `chip.mjs`, and draws whatever that sends: a chip below the
// composer, and a notice above it during a wait, a warning or a stop. The harness supplies React and the colours.

/** @typedef {import('./chip.mjs').View & { error?: string }} View */

// The harness's page provides this loader.
;/** @type {any} */ (window).__ModuleLoader__.load({
  id: 'dsh-goalguard',
  /** @param {(name: string) => any} importModule */
  factory(importModule) {
    const { createElement: h, useEffect, useRef, useState } = importModule('react')

    const POLL_MS = 1000
    const STYLE = `
      .gg { --gg-tone: var(--dsw-alias-label-tertiary); font-size: 13px; line-height: 20px }
      .gg[data-tone=good] { --gg-tone: var(--dsw-alias-state-success-primary) }
      .gg[data-tone=warn] { --gg-tone: var(--dsw-alias-state-warn-primary) }
      .gg[data-tone=bad] { --gg-tone: var(--dsw-alias-state-error-primary) }
      .gg button { font: inherit; border: 0; cursor: pointer; white-space: nowrap }
      .gg p { margin: 0; overflow-wrap: anywhere }
      .gg code { font-size: 12px; padding: 1px 4px; border-radius: 4px; white-space: nowrap;
        background: var(--dsw-alias-interactive-bg-hover) }
      .gg-dot { flex: none; width: 8px; height: 8px; border-radius: 50%; background: var(--gg-tone) }
      .gg-faint { color: var(--dsw-alias-label-tertiary) }
      .gg-card { box-sizing: border-box; color: var(--dsw-alias-label-primary); text-align: left;
        border-radius: var(--dsw-radius-md, 12px); background: var(--dsw-alias-bg-layer-2);
        box-shadow: var(--dsw-elevation-panel, 0 0 0 1px var(--dsw-alias-border-l2)) }
      .gg-notice { display: flex; flex-wrap: wrap; align-items: flex-start; gap: 10px; margin: 0 auto; padding: 8px 8px 8px 15px;
        width: calc(100% - 2 * var(--dsh-composer-side-clearance, 0px) - 4 * var(--dsh-composer-dock-inset, 0px));
        max-width: calc(var(--dsh-composer-card-max-width, 100%) - 4 * var(--dsh-composer-dock-inset, 0px)) }
      .gg-notice .gg-dot { margin: 6px 3px 0 0 }
      /* On a phone the button goes below the text, and a long text scrolls, so the conversation stays in view. */
      .gg-notice > div { flex: 1 1 min(24em, 100% - 24px); min-width: 0; max-height: 21vh; overflow-y: auto }
      .gg-notice b { font-weight: 600; margin-right: 8px }
      .gg-notice button { align-self: center; margin-left: auto; padding: 4px 12px; border-radius: 999px;
        color: var(--dsw-alias-label-primary-foreground); background: var(--dsw-alias-button-primary-fill) }
      .gg-notice button:hover { background: var(--dsw-alias-button-primary-hover) }
      .gg-notice button:disabled { opacity: .4; cursor: default }
      /* It gives up its room before the harness's own figures do. */
      .gg-chip { position: relative; min-width: 9em; flex-shrink: 1000; font-size: 12px }
      .gg-chip > button { display: flex; align-items: center; gap: 4px; max-width: 100%; overflow: hidden; padding: 1px 8px;
        border-radius: 999px; background: none; color: var(--dsw-alias-label-tertiary) }
      .gg-chip > button:hover { background: var(--dsw-alias-interactive-bg-hover) }
      .gg-label { overflow: hidden; text-overflow: ellipsis }
      .gg-details { position: fixed; z-index: 1000; display: grid; gap: 8px; padding: 12px 14px; width: min(380px, 92vw) }
      .gg-gauge { display: flex; flex-wrap: wrap; justify-content: space-between; gap: 2px 12px }
      .gg-bar { width: 100%; height: 4px; border-radius: 2px; overflow: hidden; background: var(--dsw-alias-border-l2) }
      .gg-bar > div { height: 100%; background: var(--dsw-alias-state-business-primary) }
      .gg-bar[data-near=true] > div { background: var(--dsw-alias-state-warn-primary) }
    `

    /**
     * The chip and the notice of a session share one poll.
     * @type {Map<string, { viewers: Set<(view?: View) => void>, timer: ReturnType<typeof setInterval> }>}
     */
    const polls = new Map()

    /** @param {string} session @param {string} [line] The command of a button that was pressed. */
    async function load(session, line) {
      const query = new URLSearchParams(line ? { session, line } : { session })
      /** @type {View | undefined} */
      let view
      try {
        const response = await fetch(`api/goalguard?${query}`, { method: line ? 'POST' : 'GET' })
        if (response.ok) view = await response.json()
      } catch {
        // The harness is down, and its own page says so. Showing nothing is better than showing old figures.
      }
      for (const show of polls.get(session)?.viewers ?? []) show(view)
      return view
    }

    /** @param {string} session @returns {View | undefined} */
    function useView(session) {
      const [view, show] = useState()
      useEffect(() => {
        const poll = polls.get(session) ?? {
          viewers: new Set(),
          timer: setInterval(() => document.hidden || load(session), POLL_MS),
        }
        polls.set(session, poll)
        poll.viewers.add(show)
        load(session)
        return () => {
          show(undefined)
          poll.viewers.delete(show)
          if (poll.viewers.size) return
          clearInterval(poll.timer)
          polls.delete(session)
        }
      }, [session])
      return view
    }

    /** Text with its `commands` set as code. @param {string} text */
    const prose = text => text.split(/`([^`]+)`/).map((part, key) => (key % 2 ? h('code', { key }, part) : part))
    /** @param {string} text */
    const faint = text => h('p', { key: text, className: 'gg-faint' }, prose(text))

    /** @param {{ sessionId: string }} props */
    function Notice({ sessionId }) {
      const view = useView(sessionId)
      const [pressed, setPressed] = useState(false)
      const [error, setError] = useState()
      useEffect(() => setError(undefined), [sessionId, view?.state, view?.code])
      if (!view?.notice) return null

      /** @param {string} line */
      async function press(line) {
        setPressed(true)
        setError((await load(sessionId, line))?.error)
        setPressed(false)
      }
      const { title, text } = view.notice
      return h(
        'div',
        { className: 'gg gg-card gg-notice', 'data-tone': view.tone, role: 'status', 'aria-label': 'goalguard' },
        h('style', null, STYLE),
        h('span', { className: 'gg-dot' }),
        h('div', null, h('p', null, h('b', null, title), prose(text)), view.notes.map(faint), error && faint(error)),
        view.actions.map(({ label, line }) =>
          h('button', { key: label, type: 'button', disabled: pressed, onClick: () => press(line) }, label),
        ),
      )
    }

    /** @param {import('./figures.mjs').Reading} gauge @param {number} key */
    function gaugeRow({ label, figure, resets, fraction, near }, key) {
      const bar = h('div', { style: { width: `${Math.min(fraction ?? 0, 1) * 100}%` } })
      return h(
        'div',
        { key, className: 'gg-gauge' },
        h('span', null, label),
        h('span', { className: 'gg-faint' }, resets ? `${figure}, ${resets}` : figure),
        fraction !== null && h('div', { className: 'gg-bar', 'data-near': near }, bar),
      )
    }

    /** @param {{ sessionId: string }} props */
    function Chip({ sessionId }) {
      const view = useView(sessionId)
      const root = useRef()
      // Where the details are, while they are open.
      const [place, setPlace] = useState()
      useEffect(() => {
        const closeIfOutside = (/** @type {Event} */ event) => {
          if (!root.current?.contains(event.target)) setPlace(undefined)
        }
        document.addEventListener('pointerdown', closeIfOutside)
        return () => document.removeEventListener('pointerdown', closeIfOutside)
      }, [])
      if (!view) return null

      function toggle() {
        const { left, top } = root.current.getBoundingClientRect()
        const above = { left: Math.max(Math.min(left, innerWidth - 396), 8), bottom: innerHeight - top + 8 }
        setPlace(place ? undefined : above)
      }
      const closeOnEscape = (/** @type {KeyboardEvent} */ event) => event.key === 'Escape' && setPlace(undefined)
      const [nearest] = view.gauges
      const state = `Guard: ${view.state}${view.inContact ? '' : ' · no contact'}`
      return h(
        'div',
        { ref: root, className: 'gg gg-chip', 'data-tone': view.tone, onKeyDown: closeOnEscape },
        h('style', null, STYLE),
        h(
          'button',
          { type: 'button', 'aria-expanded': Boolean(place), onClick: toggle },
          h('i', { className: 'gg-dot', style: { marginRight: 2 } }),
          h('span', null, state),
          nearest && h('span', { className: 'gg-label' }, `· ${nearest.label}`),
          nearest && h('span', null, nearest.figure),
        ),
        place &&
          h(
            'div',
            { className: 'gg-card gg-details', style: place, role: 'dialog', 'aria-label': 'goalguard details' },
            view.gauges.map(gaugeRow),
            h('div', null, [...view.notes, ...view.about].map(faint)),
          ),
      )
    }

    return {
      inject: ['slots'],
      /** @param {any} ctx */
      apply({ slots }) {
        const mount = (/** @type {string} */ name, /** @type {number} */ order, /** @type {unknown} */ component) =>
          slots.inject(name, () => slots.register({ name, id: 'goalguard', order }, component))
        mount('conversation.input.dock', 5, Notice)
        mount('conversation.composer.dock', 5, Chip)
      },
    }
  },
})
