/** The build writes this module, with embed.js. */

/** The portable edition, as `make portable` writes it. */
export const SCRIPT: string;
export const VERSION: string;
